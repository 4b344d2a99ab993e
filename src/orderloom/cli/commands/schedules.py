"""`orderloom schedules`."""

from orderloom.cli.command import Commands, Invocation, Name

commands = Commands("schedules", "List, pause and resume schedules.")


@commands.add("list")
async def list_all(call: Invocation) -> None:
    """Show when each schedule last ticked, when it next does, and whether ticks have failed."""
    async with call.connect() as runtime:
        schedules = await runtime.schedules.list()
    call.report_list(
        schedules,
        lambda each: {
            "Name": each.name,
            "Flow": each.flow,
            "Cron": each.cron,
            "Time zone": each.timezone,
            "Last tick": each.last_tick,
            "Orders": each.last_orders,
            "Next tick": each.next_tick or f"paused by {each.paused_by}",
            "Failed ticks": f"{each.failed_ticks}: {each.cause}" if each.failed_ticks else None,
        },
        empty="The app has no schedules. Define one with `@app.schedule(flow, cron=...)`.",
    )


@commands.add()
async def pause(call: Invocation, name: Name) -> None:
    """Make no orders until it is resumed. A tick that falls in the pause is skipped."""
    async with call.connect() as runtime:
        schedule = await runtime.schedules.pause(name, actor=call.actor)
    call.report(schedule, f"Paused {name}. Its ticks make no orders until you resume it.")


@commands.add()
async def resume(call: Invocation, name: Name) -> None:
    """Go on with the first tick after now."""
    async with call.connect() as runtime:
        schedule = await runtime.schedules.resume(name, actor=call.actor)
    call.report(schedule, f"Resumed {name}. Its next tick is at {schedule.next_tick}.")


@commands.add("give-up")
async def give_up(call: Invocation, name: Name) -> None:
    """Stop trying its failed ticks. The orders that they have not made are never made."""
    async with call.connect() as runtime:
        schedule = await runtime.schedules.give_up(name, actor=call.actor)
    call.report(schedule, f"The failed ticks of {name} are no longer tried.")
