"""Recipe `spatial`: what it adds to the paper's network and objective. See docs/spatial.md."""
