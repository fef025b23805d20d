"""The worker's one error."""


class Problem(Exception):
    """A failure that is understood, and so is shown as a cause and a fix with no traceback."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(f"error: {message}\n  fix: {fix}")
        self.message = message
        self.fix = fix
