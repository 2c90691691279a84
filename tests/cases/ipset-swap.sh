#!/bin/sh -e
# Swaps two sets as often as the argument says.
{
    echo "create one hash:ip"
    echo "create other hash:ip"
    yes "swap one other" | head -n "$1"
} | ipset -exist restore
