"""A prior family: from rows and a kernel to a prior."""

from abc import ABC, abstractmethod

from empbayes._base.errors import InputError
from empbayes.denoising.cross_validation import Score
from empbayes.denoising.normal_mixtures.spikes import conservative_null_prior
from empbayes.denoising.survey import Survey
from empbayes.priors import Prior
from empbayes.registry.kinds import Part


class PriorFamily(Part, ABC):
    part_kind = "prior"
    tries_noise = False  # whether, unasked, its prior may come to depend on the noise level
    is_one_normal = False  # whether shared parameters are to be learned under one normal, and not mixtures
    has_spike = False  # whether it keeps a share near the null, which side information may then move

    @abstractmethod
    def learn(self, survey: Survey) -> tuple[Prior, str]:
        """The prior behind moments, intervals and draws, and one line on what was chosen and why."""

    def with_backend(self, backend: object) -> PriorFamily:
        """This family with a solver of the NPMLE named for it, if it is learned by one."""
        raise InputError(
            'A backend solves for the NPMLE, so it is for the prior "discrete". Other priors have a '
            "penalised likelihood and a solver of their own, and it would do nothing."
        )

    def applies(self, survey: Survey) -> bool:
        """Whether this family is worth comparing with others on these rows."""
        return True

    def sketch(self, survey: Survey) -> Prior:
        """A prior that is good enough to compare families by, if one is much quicker to learn."""
        return self.learn(survey)[0]

    def selected(self, survey: Survey) -> tuple[PriorFamily, tuple[Score, ...]]:
        """For a family that chooses among others: its choice for these rows, and the scores behind it."""
        return self, ()

    def learn_null(self, survey: Survey) -> Prior:
        """The prior behind sign and null figures, for one coordinate whose `survey.null` is set."""
        return conservative_null_prior(survey)
