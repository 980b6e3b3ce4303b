"""What was taken from a file, for the reports."""

from dataclasses import dataclass

from dmfpeer.terminal import printable


@dataclass(frozen=True)
class Origin:
    """`columns` are an edge list's, by label or number, for each role. `unit` is what the file states."""

    file: str
    layout: str
    unit: str | None = None
    columns: dict[str, str] | None = None

    @property
    def how(self) -> str:
        roles = [f"{role} = {label}" for role, label in (self.columns or {}).items()]
        layout = f"{self.layout} with {', '.join(roles)}" if roles else self.layout
        if self.columns and "value" not in self.columns:
            return printable(layout)
        return printable(f"{layout}; {f'in {self.unit}' if self.unit else 'no unit stated'}")

    def __str__(self) -> str:
        return f"{printable(self.file)}: {self.how}"
