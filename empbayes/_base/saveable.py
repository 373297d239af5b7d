"""The `save` method that fits, posteriors and priors share."""

import os


class Saveable:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what was learned, without the rows, for `eb.load`."""
        from empbayes.saving import save

        save(self, path)
