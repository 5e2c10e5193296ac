"""The runtimes that a model can be exported for, and the folder that all their files share."""
