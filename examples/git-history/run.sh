#!/bin/sh
# Backfills a table from the git history of a CSV file, and asks it three questions.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export SVERIFY_PROJECT="$scratch"
cd "$scratch"

commit() {
    date=$1
    shift
    printf '%s\n' code,name,price "$@" > menu/menu.csv
    git -C menu add menu.csv
    GIT_COMMITTER_DATE=$date git -C menu -c user.name=Cook -c user.email=cook@example.com commit -qm "Update the menu"
}
git init -q menu
commit 2021-03-01T09:00:00Z TEA,Tea,2 PIE,Pie,5
commit 2021-11-15T09:00:00Z TEA,Tea,3 PIE,Pie,5 SOUP,Soup,4
commit 2022-01-10T09:00:00Z TEA,Tea,3,oops
commit 2022-04-02T09:00:00+02:00 'TEA,Green tea,3' PIE,Pie,6
commit 2023-01-09T09:00:00Z 'TEA,Green tea,4' PIE,Pie,6

set -x
sh "$here/backfill.sh" menu menu.csv menu --key code

# When did the soup appear, and when did it go?
sverify-cli history menu --scd2 --where "code = 'SOUP'"
# What was on the menu at the end of 2021?
sverify-cli snapshot menu@2021-12-31
# Which column changes most?
sverify-cli history menu --key code --stat
