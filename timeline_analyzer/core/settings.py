"""The options that a job runs with, or that advice asks for."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    """MCA parameters (without `OMPI_MCA_`) and environment variables, apart from any launcher's spelling."""

    mca: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.mca or self.env)

    def __or__(self, other: Settings) -> Settings:
        return Settings({**self.mca, **other.mca}, {**self.env, **other.env})
