"""NAVSIM's rule-based scorer (PDMS and EPDMS), compiled. `Parity:` marks official quirks that are kept on purpose."""
