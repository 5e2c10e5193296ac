"""GGUF, the file that llama.cpp and Ollama run."""
