"""Runs a pydantic-ai agent in a task, from its history to an answer that has been checked."""

import copy
import json
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_ai import Agent, AgentRunResult, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.exceptions import ModelAPIError, UnexpectedModelBehavior, UserError
from pydantic_ai.messages import UserContent
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RunUsage
from pydantic_core import to_jsonable_python

from runlane.agents import checking, paging, summaries
from runlane.agents.durability import Durability
from runlane.agents.endings import Endings
from runlane.agents.explaining import Explaining
from runlane.agents.fitting import Fitter
from runlane.agents.folding import Folds
from runlane.agents.goal_roles import GoalRole
from runlane.agents.history import Conversation, Past
from runlane.agents.interface import Answer, Incomplete
from runlane.agents.models import Metering, RoutedModel
from runlane.agents.parts import Ask
from runlane.agents.points import Points
from runlane.agents.providers import Providers
from runlane.agents.receipts import in_brief
from runlane.agents.scope import Scope, open_scope
from runlane.agents.specs import DEFAULT_MAX_CALLS, ToolApproval
from runlane.agents.streaming import Streaming
from runlane.agents.tool_guard import ToolGuard
from runlane.agents.tool_rules import ToolRules
from runlane.agents.transcript import Transcript
from runlane.goals.turn import role_of
from runlane.schemas import checks
from runlane.schemas.chats import user_of
from runlane.schemas.checks import listed
from runlane.schemas.errors import BudgetExceeded, InvalidInput
from runlane.schemas.periods import Period
from runlane.schemas.values import printable, storable
from runlane.workers import extension
from runlane.workers.context import Context

_LONGEST_TEXT = 2**24
_EVIDENCE_IN_BRIEF = 24_000  # characters
_NO_LIMITS = UsageLimits(request_limit=None)  # `Endings` counts the calls


class DeclaredAgent(Agent[Any, Any]):
    """Its prompt is its task's argument, so a replay need not compare it."""


async def run_agent(
    ctx: Context,
    agent: Agent[Any, Any],
    prompt: str | None = None,
    *,
    route: str | None = None,
    user: str | None = None,
    deps: Any = None,
    approve: Iterable[str] | Mapping[str, ToolApproval] = (),
    effects: Iterable[str] = (),
    read_only: Iterable[str] = (),
    idempotent: Iterable[str] = (),
    unattended: Iterable[str] = (),
    trusted: Iterable[str] = (),
    pinned: Iterable[str] = (),
    check_answer: bool = True,
    progress: bool = True,
    stream: bool = True,
    drafts: bool = False,
    max_calls: int = DEFAULT_MAX_CALLS,
    max_tokens: int | None = None,
    name: str | None = None,
) -> Answer:
    """Runs a copy of `agent` durably. Gives its answer once that is accepted, or else raises `Incomplete`.

    Its model calls take `route` if one is given. `prompt` may be left out if the task serves a goal.

    A tool is an effect unless it is listed as `read_only` or `idempotent`, or is annotated so and not in `effects`.
    An MCP server's annotations count only if its id is in `trusted`. A person is asked about the tools in `approve`,
    and about those that are annotated as destructive and are not in `unattended`. As a mapping, `approve` also says
    who may approve each tool.
    """
    if not isinstance(ctx, Context) or not isinstance(agent, Agent):
        raise InvalidInput("run_agent takes the context of an async handler, and then a pydantic_ai.Agent.")
    user = user_of(ctx.created_by, None if user is None else checks.name(user, "user"))
    name = checks.name(name or agent.name or "agent", "name")
    scope = await open_scope(ctx, name, None if isinstance(agent, DeclaredAgent) else prompt)
    serving = GoalRole(scope) if role_of(ctx) and not scope.is_nested else None
    objective = checks.text(prompt, "prompt", limit=_LONGEST_TEXT) if prompt else serving and serving.objective()
    if not objective:
        raise InvalidInput('An agent needs a prompt, as in {"prompt": "..."}, unless its task serves a goal.')
    if ctx.slot:  # in the prompt, where the check and later turns see it too, and the cached prefix stays the same
        objective = f"{objective}\n\n{_described(ctx.slot)}"
    converses = ctx.session is not None and not scope.is_nested and (serving is None or serving.role == "turn")
    rules = ToolRules(
        trusted, approve=approve, effects=effects, read_only=read_only, idempotent=idempotent, unattended=unattended
    )
    guard = ToolGuard(scope, agent, user, rules)
    settings = ModelSettings()
    if max_tokens is not None:
        settings["max_tokens"] = checks.integer(max_tokens, "max_tokens", least=1)
    options: dict[str, Any] = {
        "deps": deps,
        "model_settings": settings,
        "instructions": [checks.text(text, "pinned", limit=_LONGEST_TEXT) for text in listed(pinned, "pinned")],
        "toolsets": [paging.toolset(), guard.repeats.toolset()],
    }
    if serving:
        options["instructions"].append(await serving.briefing())
        options["toolsets"].append(serving.toolset())
        options["output_type"] = serving.output_type()
    endings = Endings(scope, checks.integer(max_calls, "max_calls", least=1))
    check_answer, progress = checks.flag(check_answer, "check_answer"), checks.flag(progress, "progress")

    async with AsyncExitStack() as resources:
        resources.enter_context(extension.library(ctx))
        conversation = Conversation(ctx, user) if converses else None
        past = await conversation.load() if conversation else Past()
        turn = _ChatTurn(scope, guard, endings, objective, conversation, past, route, Providers(resources))
        if progress:
            options["toolsets"].append(turn.transcript.progress.toolset())
        added: list[AbstractCapability[Any]] = [Explaining(objective, user)]
        if checks.flag(stream, "stream") and not scope.is_nested:
            added.append(Streaming(scope, turn.transcript, endings, check_answer, checks.flag(drafts, "drafts")))
        try:
            result = await turn.take(agent, options | {"capabilities": added}, check_answer)
        except Incomplete:
            if serving:
                await serving.keep(turn.transcript.receipts)
            raise
        if conversation:
            await conversation.save(turn.transcript.closed_with(_as_told(result["answer"])))
    if serving:
        await serving.conclude(result, turn.transcript.receipts)
    return result


@dataclass
class _ChatTurn:
    """One prompt's way to an answer: the agent's run, the check, and the corrections that it asks for."""

    scope: Scope
    guard: ToolGuard
    endings: Endings
    objective: str
    conversation: Conversation | None
    past: Past
    route: str | None
    providers: Providers

    def __post_init__(self) -> None:
        self.points = Points(self.scope, self.objective)
        self.transcript = Transcript(self.scope, self.guard, self.points, self.past.messages, self.objective)
        self._draft: Any = None
        if self.conversation:
            self.guard.note_action = partial(self.conversation.note_action, is_screened=self.points.screens)
            self.transcript.on_first_reply = partial(self.conversation.note_prompt, self.objective)

    async def take(self, agent: Agent[Any, Any], options: dict[str, Any], check: bool) -> Answer:
        try:
            return await self._answer(agent, options, check)
        except UserError as error:
            raise InvalidInput(str(error)) from error
        except (Incomplete, BudgetExceeded) as error:
            work, name = self._partial_work(str(error)), f"{self.scope.prefix}.partial.json"
            await self.scope.ctx.artifact(name, json.dumps(work, ensure_ascii=False, indent=1))
            if isinstance(error, BudgetExceeded):
                raise
            raise Incomplete(f"{work['reason']} Its work so far is in the artifact {name!r}.", work) from error

    def _partial_work(self, reason: str) -> dict[str, Any]:
        work = {
            "reason": printable(reason, 3000),
            "draft": self.endings.beginning or self._draft,
            "progress": [entry.model_dump() for entry in self.transcript.progress.entries.values()],
            "receipts": in_brief(self.transcript.receipts, _EVIDENCE_IN_BRIEF),
        }
        return dict(storable(work))

    async def _answer(self, agent: Agent[Any, Any], options: dict[str, Any], check: bool) -> Answer:
        scope, transcript = self.scope, self.transcript
        fitter = Fitter(self.points, Folds(), self.past.summary)
        asking = partial(self._asking, "summary", summaries.INSTRUCTIONS)
        keep = self.conversation.keep if self.conversation else None
        summarising = summaries.Summaries(scope, fitter, asking, transcript.is_read_only, keep)
        agent, added = self._equipped(agent, scope, "model", fitter)
        added = [*options["capabilities"], *added]
        options["capabilities"] = [transcript, self.endings, summarising, ReinjectSystemPrompt(), *added]
        options |= {"usage": RunUsage(), "usage_limits": _NO_LIMITS}

        prompt, messages, corrections = self.objective, self.past.messages, checking.MOST_CORRECTIONS
        while True:
            run_id = f"{scope.ctx.task_id} {scope.name('run')}"
            run = await _unless_it_misbehaves(agent.run(prompt, message_history=messages, run_id=run_id, **options))
            if isinstance(run, str):
                messages = await transcript.broken_off()
                await self.endings.give_up(run)
                prompt = "[Your last reply could not be used. Keep to your tools and the form of answer, and go on.]"
                continue
            messages = run.all_messages()
            if messages[-1].kind == "request":  # the results of calls that came with the answer
                await transcript.add(messages[-1])
            answer = self._draft = storable(to_jsonable_python(run.output, bytes_mode="base64"))
            problem, flagged = await self._judge(answer, check) if transcript.needs_evidence else (None, False)
            if problem is None:
                accepted: Answer = {"answer": answer, "complete": True}
                return accepted | {"flagged": True} if flagged else accepted
            await scope.emit("held", {"type": "answer_held", "corrections_left": corrections})
            if not corrections:
                await self.endings.give_up(
                    f"The receipts did not support the answer, even after two corrections: {problem}"
                )
            prompt, corrections = checking.correction(problem), (corrections or checking.MOST_CORRECTIONS + 1) - 1

    def _equipped(
        self, agent: Agent[Any, Any], scope: Scope, label: str, fitter: Fitter
    ) -> tuple[Agent[Any, Any], list[AbstractCapability[Any]]]:
        """A new instance for this run, and what makes it durable."""
        agent = copy.copy(agent)
        agent.name = agent.name or "agent"
        if self.route is not None:
            agent.model = RoutedModel(scope, label, self.route, self.transcript.outline, fitter, self.providers)
        return agent, [Metering(scope, fitter), fitter.folds, Durability(scope, self.guard, self.points, agent.name)]

    async def _judge(self, answer: Any, check: bool) -> tuple[str | None, bool]:
        """What is wrong with the answer, if anything, and whether it is flagged."""
        if check and (problem := await self._check(answer)):
            return problem, False
        receipts = in_brief(self.transcript.receipts, _EVIDENCE_IN_BRIEF)
        decision = await self.points.weigh(
            storable({"objective": self.objective, "answer": answer, "receipts": receipts})
        )
        return None if decision.value else "The evidence does not bear it out.", decision.action == "flag"

    async def _check(self, answer: Any) -> str | None:
        ask = self._asking("check", checking.INSTRUCTIONS, self.scope)
        earlier = [*self.past.summary.effects, *summaries.effects_in(self.past.messages, self.transcript.is_read_only)]
        while True:
            await self.scope.emit("checking", {"type": "checking_answer"})
            try:
                return await checking.problem_in(ask, self.objective, answer, self.transcript.receipts, earlier)
            except Incomplete as error:
                cause = str(error)
            await self.endings.give_up(f"The answer is unverified. {cause}")

    def _asking(self, label: str, instructions: str, scope: Scope) -> Ask:
        """Asks the turn's own route or model one thing at a time, with no tools."""

        async def ask(prompt: str | Sequence[UserContent]) -> str:
            reader = Agent(None if self.route else self.transcript.model, instructions=instructions, retries=0)
            reader, added = self._equipped(reader, scope, label, Fitter(self.points, Folds(), is_a_part=True))
            added.insert(0, endings := Endings(scope, DEFAULT_MAX_CALLS))
            while isinstance(run := await _unless_it_misbehaves(reader.run(prompt, capabilities=added)), str):
                await endings.give_up(run)
            return str(run.output)

        return ask


async def _unless_it_misbehaves(running: Awaitable[AgentRunResult[Any]]) -> AgentRunResult[Any] | str:
    """The run's result, or else what the model did wrong."""
    try:
        return await running
    except UnexpectedModelBehavior as error:
        if isinstance(error, ModelAPIError):  # the server's fault, and worth a retry
            raise
        return f"The model did not keep to its tools or its form of answer: {error.message}"


def _as_told(answer: Any) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def _described(slot: Period) -> str:
    time, start, end = (f"{it:%A} {it.isoformat(timespec='seconds')}" for it in (slot.time, slot.start, slot.end))
    period = f" It covers the period from {start} up to {end}." if start != end else ""
    return (
        f"[This is the run of the schedule {slot.schedule!r} for {time}, in the time zone {slot.time.tzinfo}.{period} "
        'Reckon "now", "today" and "yesterday" from that time, since the run may be late.]'
    )
