"""Designs: which samples to ask next, given the scores so far."""
