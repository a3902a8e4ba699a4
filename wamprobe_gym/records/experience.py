"""What a file of experience says about its arrays."""

from typing import Any, ClassVar

from pydantic import Field

from wamprobe_gym.storage.documents import Document


class ExperienceLayout(Document):
    """The member `about` of the archive, as the bytes of a JSON document."""

    FORMAT: ClassVar[str] = "wamprobe-gym/experience"

    env: str
    model_id: str  # under whose control it was played
    fields: list[str]  # of the state
    frame_skip: int = Field(1, ge=1)
    frame_format: str = "hwc_uint8"  # that the model takes; they are stored as hwc_uint8
    simulator_steps: int = 0  # that it cost, with the plans that were tried and left out
    members: dict[str, Any] = Field(default_factory=dict)  # by column: its array's name, or a nest of names
