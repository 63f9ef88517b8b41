#!/bin/sh
# Usage: export.sh TABLE DIRECTORY
# Hands each change of a table on exactly once, as 1.jsonl, 2.jsonl and so on. It can be stopped at any point and run
# again. The same works for any target that can store the cursor together with the rows: here it is a file's first line.
set -eu
table=$1 outbox=$2
mkdir -p "$outbox"
work=$(mktemp -d "$outbox/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT

last=$(($(ls "$outbox" | wc -l)))
if [ "$last" -gt 0 ]; then head -n 1 "$outbox/$last.jsonl"; fi > "$work/old.json"
sverify-cli changes "$table" --since-contract - --or-start \
    -o "$work/rows.jsonl" --cursor-out "$work/new.json" < "$work/old.json"
[ -s "$work/rows.jsonl" ] || exit 0

# The commit. It fails if another run has taken that number meanwhile.
cat "$work/new.json" "$work/rows.jsonl" > "$work/batch"
ln "$work/batch" "$outbox/$((last + 1)).jsonl"
