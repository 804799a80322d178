"""The paper's ten analyses, on any run and any scenes."""
