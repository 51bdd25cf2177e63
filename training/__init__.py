"""Builds tokenizer-transplant arms. Nothing on the evaluation path imports this package."""
