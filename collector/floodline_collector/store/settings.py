"""The [retention] section."""

from typing import Self

from pydantic import Field, model_validator

from floodline_common.settings import Duration, Section
from floodline_common.times import DAY


class RetentionSettings(Section):
    # Reports from quiet times. The timeline keeps their peaks.
    quiet: Duration = Field(default=7 * DAY, ge=DAY)
    # Reports with an attack, a near miss or a symptom. Incidents outlive them.
    notable: Duration = Field(default=90 * DAY, ge=DAY)

    @model_validator(mode="after")
    def _notable_lasts_longer(self) -> Self:
        if self.notable < self.quiet:
            raise ValueError("notable must be at least as long as quiet")
        return self
