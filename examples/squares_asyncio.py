"""Squares some numbers, one container each, from an asyncio program."""

import asyncio

from am_client import Ask, Exited, ExitReason, Granted, start_async_master


async def main() -> None:
    numbers, total = [1, 2, 3, 4], 0
    async with await start_async_master("squares") as am:
        am.request(Ask(count=len(numbers), resources={"memory": "128MiB"}))
        async for event in am:
            match event:
                case Granted(container=container):
                    await am.launch(container, "echo $((N * N))", env={"N": str(numbers.pop())})
                case Exited(container=container, reason=ExitReason.SUCCEEDED):
                    total += int(await am.read_log(container))
                case Exited(diagnostics=why):
                    raise RuntimeError(why)
    print(total)


asyncio.run(main())
