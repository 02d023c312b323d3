"""The operations that both clients have as methods. Those of a feature, or slow to import, are imported on use."""

from typing import TYPE_CHECKING

from runlane.ledger.approvals import operations as approval_ops
from runlane.ledger.audit_log import operations as audit_log_ops
from runlane.ledger.copies import operations as copy_ops
from runlane.ledger.events import operations as event_ops
from runlane.ledger.limits import operations as limit_ops
from runlane.ledger.reading import causes as cause_ops
from runlane.ledger.sessions import operations as session_ops
from runlane.ledger.streams import logs as log_ops
from runlane.ledger.tasks import bulk
from runlane.platform.client import again, chats, deleting, finding, outputs, separating
from runlane.platform.client import reviews as review_ops
from runlane.platform.client import tasks as task_ops
from runlane.platform.client.methods import Method, OnUse

if TYPE_CHECKING:
    from runlane.accounts import operations as account_ops
    from runlane.decisions import operations as decision_ops
    from runlane.goals import operations as goal_ops
    from runlane.platform import why as why_ops
    from runlane.platform.client import apply as apply_ops
    from runlane.platform.client import schedules as schedule_ops
    from runlane.platform.client import timeline as timeline_ops
    from runlane.platform.client import tokens as token_ops
    from runlane.routing import operations as receipt_ops
else:
    account_ops = OnUse("runlane.accounts.operations")
    decision_ops = OnUse("runlane.decisions.operations")
    goal_ops = OnUse("runlane.goals.operations")
    apply_ops = OnUse("runlane.platform.client.apply")
    schedule_ops = OnUse("runlane.platform.client.schedules")
    timeline_ops = OnUse("runlane.platform.client.timeline")
    token_ops = OnUse("runlane.platform.client.tokens")
    why_ops = OnUse("runlane.platform.why")
    receipt_ops = OnUse("runlane.routing.operations")


class Operations:
    if not TYPE_CHECKING:  # each client states its own overloads
        enqueue = Method(task_ops.enqueue)
        wait = Method(task_ops.wait)
    enqueue_many = Method(task_ops.enqueue_many)
    get = Method(task_ops.get)
    find = Method(task_ops.find)
    tasks = Method(task_ops.tasks)
    count = Method(finding.count)
    causes = Method(cause_ops.causes)
    tag = Method(finding.tag)
    logs = Method(log_ops.logs)
    rerun = Method(again.rerun)
    runs = Method(task_ops.runs)
    timeline = Method(timeline_ops.timeline)
    cancel = Method(task_ops.cancel)
    retry = Method(task_ops.retry)
    expedite = Method(task_ops.expedite)
    cancel_many = Method(bulk.cancel_many)
    retry_many = Method(bulk.retry_many)
    delete = Method(deleting.delete)
    delete_many = Method(deleting.delete_many)
    why = Method(why_ops.why)
    signal = Method(task_ops.signal)
    publish = Method(event_ops.publish)
    subscriptions = Method(event_ops.subscriptions)
    unsubscribe = Method(event_ops.unsubscribe)
    call_back = Method(event_ops.call_back)
    questions = Method(review_ops.questions)
    review = Method(review_ops.review)
    review_many = Method(review_ops.review_many)
    audit = Method(task_ops.audit)
    audit_log = Method(audit_log_ops.audit_log)
    ledger = Method(copy_ops.ledger)
    adopt_ledger = Method(copy_ops.adopt_ledger)
    separate_ledger = Method(separating.separate_ledger)
    approvals = Method(approval_ops.approvals)
    approval = Method(approval_ops.approval)
    approve = Method(approval_ops.approve)
    reject = Method(approval_ops.reject)
    create_token = Method(token_ops.create_token)
    tokens = Method(account_ops.tokens)
    revoke_token = Method(account_ops.revoke_token)
    confirm_token = Method(account_ops.confirm_token)
    accounts = Method(account_ops.accounts)
    set_role = Method(account_ops.set_role)
    set_grants = Method(account_ops.set_grants)
    disable_account = Method(account_ops.disable_account)
    enable_account = Method(account_ops.enable_account)
    remove_account = Method(account_ops.remove_account)
    sessions = Method(session_ops.sessions)
    pause = Method(session_ops.pause)
    resume = Method(session_ops.resume)
    limits = Method(limit_ops.limits)
    set_limit = Method(limit_ops.set_limit)
    reset_limit = Method(limit_ops.reset_limit)
    pauses = Method(limit_ops.pauses)
    pause_tasks = Method(limit_ops.pause_tasks)
    resume_tasks = Method(limit_ops.resume_tasks)
    chat = Method(chats.chat)
    transcript = Method(chats.transcript)
    delete_transcript = Method(chats.delete_transcript)
    artifacts = Method(outputs.artifacts)
    artifact = Method(outputs.artifact)
    decisions = Method(decision_ops.decisions)
    conclude = Method(decision_ops.conclude)
    clear_flag = Method(decision_ops.clear_flag)
    unlabelled = Method(decision_ops.unlabelled)
    label = Method(decision_ops.label)
    switch_decisions = Method(decision_ops.switch_decisions)
    receipts = Method(receipt_ops.receipts)
    receipt = Method(receipt_ops.receipt)
    apply = Method(apply_ops.apply)
    set_schedule = Method(schedule_ops.set_schedule)
    schedule = Method(schedule_ops.schedule)
    schedules = Method(schedule_ops.schedules)
    remove_schedule = Method(schedule_ops.remove_schedule)
    pause_schedule = Method(schedule_ops.pause_schedule)
    resume_schedule = Method(schedule_ops.resume_schedule)
    trigger_schedule = Method(schedule_ops.trigger_schedule)
    pause_schedules = Method(schedule_ops.pause_schedules)
    resume_schedules = Method(schedule_ops.resume_schedules)
    rerun_slot = Method(schedule_ops.rerun_slot)
    agenda = Method(schedule_ops.agenda)
    backfill = Method(schedule_ops.backfill)
    schedule_history = Method(schedule_ops.schedule_history)
    schedule_slot = Method(schedule_ops.schedule_slot)
    create_goal = Method(goal_ops.create_goal)
    goal = Method(goal_ops.goal)
    goals = Method(goal_ops.goals)
    goal_snapshot = Method(goal_ops.goal_snapshot)
    goal_history = Method(goal_ops.goal_history)
    edit_goal = Method(goal_ops.edit_goal)
    pause_goal = Method(goal_ops.pause_goal)
    resume_goal = Method(goal_ops.resume_goal)
    cancel_goal = Method(goal_ops.cancel_goal)
    complete_goal = Method(goal_ops.complete_goal)
    set_requirement = Method(goal_ops.set_requirement)
    publish_version = Method(goal_ops.publish_version)
    check_requirement = Method(goal_ops.check_requirement)
    read_version = Method(goal_ops.read_version)
