"""One run of an extraction job: batch jobs until every part has its reply, and then the table."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import dataclass, field, replace

from deployments.jobs.batch.client import BatchClient
from deployments.jobs.batch.errors import JobError, printable_excerpt
from deployments.jobs.batch.job import BatchJob, ServerProvider
from deployments.jobs.batch.progress import JobProgress
from deployments.jobs.extract.columns import ResultColumns
from deployments.jobs.extract.inputs import FolderInput, InputRow, TableInput
from deployments.jobs.extract.merging import merge_documents
from deployments.jobs.extract.output import OutputTable
from deployments.jobs.extract.parts import Part, PartPlanner
from deployments.jobs.extract.replies import ReplyIndex
from deployments.jobs.extract.schema import ExtractionSchema
from deployments.jobs.extract.values import read_choice
from deployments.jobs.tables import Row, write_table


@dataclass
class ExtractionCounts:
    requests: int = 0  # Those of this run.
    rows: int = 0
    rows_in_parts: int = 0
    rows_to_review: int = 0
    failed_rows: int = 0
    first_error: str = ""


@dataclass
class ExtractionJob:
    input: TableInput | FolderInput
    output: OutputTable
    schema: ExtractionSchema
    columns: ResultColumns
    prompt: str
    model: str | None
    max_tokens: int | None
    url: str | None
    batch: BatchJob  # Each round of requests runs as a copy of this job.
    counts: ExtractionCounts = field(default_factory=ExtractionCounts)

    async def run(self) -> None:
        """Writes the table. Cancelling it loses no reply. It raises what a batch job does."""
        model = await self._served_model(self.url) if self.url is not None else self.model
        async with AsyncExitStack() as stack:
            stack.enter_context(self.output.locked())
            # A job with no rows mends the file of replies, and drops its errors if asked to.
            await replace(self.batch, input_path=os.devnull).run()
            replies = stack.enter_context(closing(ReplyIndex(self.output.replies_path)))
            planner = PartPlanner(self.schema, self.prompt, model, self.max_tokens, replies)
            async with AsyncExitStack() as service:
                provide_server = _started_once(self.batch.provide_server, service)
                while await self._write_missing_requests(planner):
                    if self.counts.requests:
                        print("Texts that failed as too long are sent in parts.", file=sys.stderr)
                    await self._send_requests(provide_server)
            await self._write_draft(planner)
            self.output.publish_draft()

    async def _served_model(self, url: str) -> str:
        """Returns the model's name. Requests must hold it, or another model would reuse replies."""
        async with aclosing(BatchClient(url, self.batch.api_key)) as client:
            served = await client.list_models()
        if not served:
            if not self.model:
                raise JobError(f"{url} lists no models now. Name one with --model")
            return self.model
        if self.model and self.model not in served:
            raise JobError(
                f"{url} has no model '{self.model}', only {printable_excerpt(str(served))}"
            )
        return self.model or served[0]

    async def _write_missing_requests(self, planner: PartPlanner) -> bool:
        """Writes the next batch job's input, and returns whether it has any row."""
        planner.replies.read_new_lines()
        with self.output.requests_path.open("wb") as file:
            for row in self.input.rows():
                await asyncio.sleep(0)  # This lets the event loop handle Ctrl-C.
                for part in planner.parts_of(row):
                    if not part.reply and planner.replies.reserve(part.custom_id):
                        file.write(part.batch_row + b"\n")
            return file.tell() > 0

    async def _send_requests(self, provide_server: ServerProvider) -> None:
        progress = JobProgress()
        job = replace(
            self.batch, provide_server=provide_server, retry_failed=False, progress=progress
        )
        try:
            await job.run()
        finally:
            self.counts.requests += progress.succeeded + progress.failed

    async def _write_draft(self, planner: PartPlanner) -> None:
        """Writes the table on a thread, which stops at the next row if the job is cancelled."""
        is_cancelled = threading.Event()

        def rows() -> Iterator[Row]:
            for row in self.input.rows():
                if is_cancelled.is_set():
                    raise JobError("the job was cancelled")
                yield row.cells | self._result_cells(row, planner.parts_of(row))

        names = [*self.input.columns, *self.columns.names]
        types = self.input.parquet_types | self.columns.parquet_types
        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(write_table, self.output.draft_path, names, rows(), types)
            try:
                await asyncio.wrap_future(writing)
            finally:
                is_cancelled.set()

    def _result_cells(self, row: InputRow, parts: list[Part]) -> Row:
        documents, errors = [], [row.error] if row.error else []
        for part in parts:
            if part.reply is None:
                raise JobError("the input changed while the job ran. Run it again")
            if error := part.reply["error"]:
                where = (
                    f"characters {part.span.start} to {part.span.end}: " if len(parts) > 1 else ""
                )
                errors.append(f"{where}{error['code']}: {error['message']}")
            else:
                (choice,) = part.reply["response"]["body"]["choices"]
                documents.append(read_choice(choice, row.text, part.span))
        document = documents[0] if documents else None
        if documents and len(parts) > 1:
            document = merge_documents(documents, self.schema.validator)
        cells = self.columns.cells(document, "; ".join(errors))
        self._count(cells, is_in_parts=len(parts) > 1)
        return cells

    def _count(self, cells: Row, is_in_parts: bool) -> None:
        counts = self.counts
        counts.rows += 1
        if is_in_parts:
            counts.rows_in_parts += 1
        if error := cells[self.columns.error_column]:
            counts.failed_rows += 1
            counts.first_error = counts.first_error or f"row {counts.rows:,}: {error}"
        elif cells[self.columns.review_column]:
            counts.rows_to_review += 1


def _started_once(provide_server: ServerProvider, stack: AsyncExitStack) -> ServerProvider:
    """Returns a provider that starts the server on first use, and keeps it until `stack` exits."""
    url = ""

    @asynccontextmanager
    async def provide(model: str) -> AsyncIterator[str]:
        nonlocal url
        url = url or await stack.enter_async_context(provide_server(model))
        yield url

    return provide
