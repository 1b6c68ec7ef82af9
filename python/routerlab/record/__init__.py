"""Records a Hugging Face model's router as a fixture: the Python half of `router-fixture record`.

Importing this package imports neither torch nor transformers, so that their absence can be reported politely.
"""
