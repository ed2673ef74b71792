#!/bin/sh
# Drives kcat. README.md has the commands.
set -eu
command=$1 address=$2 topic=$3
shift 3

case $command in
create)
    # kcat has no admin client: it relies on auto-creation, and so gets the broker's number of partitions.
    kcat -L -b "$address" -t "$topic" >&2
    ;;
produce)
    lines=$(cat)
    for codec; do
        printf '%s\n' "$lines" | kcat -P -b "$address" -t "$topic" -K ' ' -H h=1 -H h=2 -X "compression.codec=$codec"
    done
    ;;
consume)
    exec kcat -b "$address" -G "$1" -c "$2" -X auto.offset.reset=earliest -f '%p %o %k %s %h\n' "$topic"
    ;;
*)
    echo "unknown command $command" >&2
    exit 2
    ;;
esac
