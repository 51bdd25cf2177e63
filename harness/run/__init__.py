"""One study in one run folder: its plan, its stored results, its gate lock and what is still to do."""
