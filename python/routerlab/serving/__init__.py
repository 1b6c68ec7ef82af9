"""Plug-ins for vLLM and SGLang. Importing this package imports neither an engine nor torch."""
