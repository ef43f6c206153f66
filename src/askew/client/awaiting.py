"""Blocking calls as awaitables. They run in threads, so not even the work on frames holds up the loop."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from askew.client.limits import INTEREST, Interest

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A watch keeps a thread while it waits, so the loop's own few would not do. Threads are made only as they are needed.
_THREADS = ThreadPoolExecutor(256, "askew")
_END: Any = object()


async def in_thread(work: Callable[[], Result], interest: Interest | None = None) -> Result:
    """Deadlines and traces carry over. Cancelling ends the work's streams at once, and it makes no further call."""
    interest, context = interest or Interest(), contextvars.copy_context()
    context.run(INTEREST.set, interest)
    try:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, context.run, work)
    except asyncio.CancelledError:
        interest.lose()
        raise


class Results(Generic[Result]):
    """For `async for`. The call begins with the first step or, under `async with`, on entry; it ends on exit."""

    def __init__(self, begin: Callable[[], Iterator[Result]]) -> None:
        self._steps, self._has_begun = _steps(begin), False

    async def __aenter__(self) -> Self:
        if not self._has_begun:
            self._has_begun = True
            await anext(self._steps)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result:
        await self.__aenter__()
        return await anext(self._steps)

    async def aclose(self) -> None:
        await self._steps.aclose()


async def _steps(begin: Callable[[], Iterator[Result]]) -> AsyncGenerator[Result]:
    """The first step only begins."""
    interest = Interest()
    try:
        items = await in_thread(begin, interest)
        yield _END
        while (item := await in_thread(lambda: next(items, _END), interest)) is not _END:
            yield item
    finally:
        interest.lose()


def awaited(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]]:
    """Make a method for an object that keeps its blocking twin in `blocking`."""

    @wraps(method)
    async def call(self: Any, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return await in_thread(lambda: method(self.blocking, *arguments, **options))

    return call


def iterated(
    method: Callable[Concatenate[Any, Arguments], Iterator[Result]],
) -> Callable[Concatenate[Any, Arguments], Results[Result]]:
    @wraps(method)
    def call(self: Any, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Results[Result]:
        return Results(lambda: method(self.blocking, *arguments, **options))

    return call
