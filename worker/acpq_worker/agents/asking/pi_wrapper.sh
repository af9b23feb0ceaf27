#!/bin/sh
# pi's adapter takes a command for pi, but no arguments for it.
export PI_ACP_PI_COMMAND="$ACPQ_PI_COMMAND"
exec "$ACPQ_PI_COMMAND" --extension "${0%/*}/pi_extension.js" "$@"
