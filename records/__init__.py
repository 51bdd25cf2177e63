"""What a run stores, and the folder that holds it. The harness writes these records and the analysis reads them."""
