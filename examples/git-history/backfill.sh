#!/bin/sh
# Usage: backfill.sh REPOSITORY FILE NAME [OPTION]...
# Loads every revision of a file in git into the new source NAME, each as of its commit's date.
# FILE is relative to the top of the repository. The options go to `sverify-cli replace`.
set -eu
repository=$1 file=$2 name=$3
shift 3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
revision="$scratch/$(basename "$file")"

git -C "$repository" log --reverse --first-parent --diff-filter=AM --format='%h %ct %cI' -- ":/$file" > "$scratch/commits"
[ -s "$scratch/commits" ] || { echo "$repository has no commit of $file" >&2; exit 2; }

newest=0
while read -r commit seconds date; do
    # A commit may be dated before its parent, but an as-of time cannot go backwards.
    if [ "$seconds" -ge "$newest" ]; then newest=$seconds as_of=$date; fi
    git -C "$repository" show "$commit:$file" > "$revision"
    status=0
    sverify-cli replace "$name" "$revision" --create --if-changed --allow-schema-change \
        --time "$as_of" --message "$commit" "$@" < /dev/null || status=$?
    case $status in
        0) ;;
        2 | 3) echo "skipped $commit" >&2 ;;  # Most long histories hold a broken revision.
        *) exit "$status" ;;
    esac
done < "$scratch/commits"
