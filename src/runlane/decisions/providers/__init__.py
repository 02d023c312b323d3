"""Builds the provider that a spec declares. Each is imported only here, when a point first needs it."""

from runlane.decisions.provider import Provider
from runlane.decisions.provider_specs import ProviderSpec


def build(spec: ProviderSpec) -> Provider:
    match spec.kind:
        case "rules":
            from runlane.decisions.providers.rules import Rules

            return Rules(spec)
        case "systemone":
            from runlane.decisions.providers.systemone import SystemOne

            return SystemOne(spec)
        case "extension":
            from runlane.decisions.providers.extension import Extension

            return Extension(spec)
        case "llm":
            from runlane.decisions.providers.llm import LogProbabilities

            return LogProbabilities(spec)
        case "local":
            from runlane.decisions.providers.local import Local

            return Local(spec)
        case "plugin":
            from runlane.decisions.providers.plugin import Plugin

            return Plugin(spec)
