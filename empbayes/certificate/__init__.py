"""Prove an upper bound on the gap. docs/certificate.md gives the argument."""
