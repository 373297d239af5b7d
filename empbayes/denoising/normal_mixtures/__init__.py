"""Learn mixtures of normals, and average them."""
