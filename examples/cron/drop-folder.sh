#!/usr/bin/env bash
# Inspect each photo that has arrived in a folder, and move it to done/ or failed/.
# Usage: drop-folder.sh LAYOUT FOLDER [OPTIONS OF inspect...]
set -euo pipefail
layout=$1 folder=$2
shift 2

exec 9>"$folder/.lock"
flock --nonblock 9 || exit 0 # the run before this one is still at work

mkdir -p "$folder"/{working,done,failed,results}
# A file that has changed in the last two minutes may still be being written.
find "$folder" -maxdepth 1 -type f \( -iname '*.tif' -o -iname '*.tiff' \) -mmin +2 -exec mv -t "$folder/working" {} +

worst=0
shopt -s nullglob
for waiting in "$folder"/working/*; do
  name=${waiting##*/} status=0
  # A result refers to its photo, so that gets its lasting name first. It stays in working/ until it is dealt with.
  [[ $waiting -ef $folder/done/$name ]] || ln --backup=numbered "$waiting" "$folder/done/$name"
  wafertool inspect "$layout" "$folder/done/$name" -o "$folder/results/${name%.*}" "$@" >/dev/null || status=$?
  case $status in
    0) ;;
    3) echo "$name: see $folder/results/${name%.*}/report.html" ;;
    1) mv --backup=numbered "$folder/done/$name" "$folder/failed/" ;;
    *) exit "$status" ;; # wrong usage, or stopped: the next run tries again
  esac
  rm "$waiting"
  ((status == 0)) || worst=$status
done
exit "$worst"
