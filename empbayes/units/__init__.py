"""Long tables: units with many observations, formulas, and the parameters that all units share."""
