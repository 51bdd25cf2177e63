"""What can be known of a model without loading it: files, template, tokenizer, size."""
