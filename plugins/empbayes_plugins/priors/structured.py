"""What the families for vectors share."""

from abc import abstractmethod

import empbayes as eb
from empbayes.denoising import VectorSurvey
from empbayes_plugins.priors.smooth import Smooth


class Structured(eb.PriorFamily):
    on_a_line: type[eb.PriorFamily] = Smooth  # what the structure comes to for a single number

    @abstractmethod
    def of_vectors(self, vectors: VectorSurvey) -> tuple[eb.Prior, str]: ...

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        return (
            self.on_a_line().learn(survey)
            if survey.dimension == 1
            else self.of_vectors(VectorSurvey.of(survey))
        )
