"""What `serve --shadow` logs of each row."""

from chunkwise.pipeline.data.traffic.feedback import is_right
from chunkwise.pipeline.data.traffic.log_folder import Versioned


class ShadowAnswer(Versioned, frozen=True):
    prediction_id: str
    guess: str
    guess_probability: float
    answered_by: str
    served_guess: str  # These two are the real answer's.
    served_by: str

    @property
    def agrees(self) -> bool:
        return is_right(self.guess, [self.served_guess])
