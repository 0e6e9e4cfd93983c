"""What runs on this machine. Each command has its own entry point, so that none loads another's libraries.

`local` is for `run`, `execution` for `exec`, and `gpus` for `preflight`.
"""
