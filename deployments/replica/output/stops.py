"""Finds a client's stop strings in text that arrives in pieces."""


class StopStrings:
    def __init__(self, stops: tuple[str, ...], keeps_stop: bool = False) -> None:
        self.matched: str | None = None
        self._stops, self._keeps_stop = stops, keeps_stop
        self._held = ""  # the end of the text so far, if it may be the start of a stop string

    @property
    def has_matched(self) -> bool:
        return self.matched is not None

    def feed(self, text: str) -> str:
        """Returns the text that is known to precede any stop string, and that string if kept."""
        if not self._stops:
            return text
        text = self._held + text
        if found := [(index, stop) for stop in self._stops if (index := text.find(stop)) >= 0]:
            index, stop = min(found)
            self.matched, self._held = stop, ""
            return text[:index] + stop if self._keeps_stop else text[:index]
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
