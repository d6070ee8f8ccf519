"""The module's own exception."""


class Error(Exception):
    """Something could not be collected or read. Both attributes are sentences for people."""

    __module__ = "kfd_events"

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}: {self.remedy}"
