"""Stop strings, over text that arrives in pieces."""


class StopStrings:
    def __init__(self, stops: tuple[str, ...]) -> None:
        self.has_fired = False
        self._stops = stops
        self._held = ""  # what may be the start of one

    def feed(self, text: str) -> str:
        """Returns the text that is known to come before any stop."""
        if not self._stops:
            return text
        text = self._held + text
        if places := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.has_fired, self._held = True, ""
            return text[: min(places)]
        earliest = max(0, len(text) - max(map(len, self._stops)))
        starts = (
            i
            for i in range(earliest, len(text))
            if any(s.startswith(text[i:]) for s in self._stops)
        )
        safe = next(starts, len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
