"""Stop strings, over text that arrives in pieces."""


class StopStrings:
    def __init__(self, stops: tuple[str, ...], keeps_stop: bool = False) -> None:
        self.fired: str | None = None
        self._stops, self._keeps_stop = stops, keeps_stop
        self._held = ""  # what may be the start of one

    @property
    def has_fired(self) -> bool:
        return self.fired is not None

    def feed(self, text: str) -> str:
        """Returns the text that is known to come before any stop, and a stop that is kept."""
        if not self._stops:
            return text
        text = self._held + text
        if places := [(place, stop) for stop in self._stops if (place := text.find(stop)) >= 0]:
            place, stop = min(places)
            self.fired, self._held = stop, ""
            return text[:place] + stop * self._keeps_stop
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
