#!/bin/sh
# Every page of the manual must start with a title.
for page in docs/*.md; do
    head -n 1 "$page" | grep -q '^# ' || { echo "$page has no title"; exit 1; }
done
