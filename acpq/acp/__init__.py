"""The Agent Client Protocol, version 1."""

PROTOCOL_VERSION = 1
