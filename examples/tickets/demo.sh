#!/bin/sh
# Works through the tickets in todo/ on the demo agent, in a scratch repository.
set -eu
example=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d "${TMPDIR:-/tmp}/acpq-demo.XXXXXX")
cp -R "$example/project/." "$example/todo" "$scratch"
cd "$scratch"
git init --quiet --initial-branch=main
git config user.name "acpq demo"
git config user.email demo@example.invalid
git config commit.gpgSign false
git add .
git commit --quiet --no-verify --message "Start the project"

acpq backlog --from todo -a demo --approve-all --check "sh check.sh" --max-active 3

cat <<END

Each ticket is now a branch that passed the check. To review them:

  cd '$scratch'
  git branch --list 'acpq/todo/*'
  git log -p ..acpq/todo/install-summary
  git merge acpq/todo/install-summary
END
