"""One self-contained HTML page from a saved evaluation."""
