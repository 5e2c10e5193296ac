"""The program that times a file in llama.cpp. It is run by its path, and imports nothing of ours or of torch.

llama.cpp aborts its process at a file that it dislikes, and brings its own OpenMP, so it is kept out of the user's.
It prints where it runs, and then the seconds that a token takes, once for each line that it reads.
"""

import json
import sys
import time


def main(path: str, prompt: list[int], new_tokens: int, threads: int, wants_gpu: bool) -> None:
    import llama_cpp

    on_gpu = wants_gpu and llama_cpp.llama_supports_gpu_offload()
    length = len(prompt) + new_tokens + 1
    options = {"n_threads": threads, "n_threads_batch": threads, "n_gpu_layers": -1 if on_gpu else 0}
    model = llama_cpp.Llama(path, n_ctx=length, **options)  # its log says why, if it fails
    print(json.dumps(on_gpu), flush=True)
    while sys.stdin.readline():
        model.reset()
        written = model.generate(prompt, temp=0)
        next(written)  # which reads the prompt
        began = time.perf_counter()
        for _ in range(new_tokens):
            next(written)
        print((time.perf_counter() - began) / new_tokens, flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
