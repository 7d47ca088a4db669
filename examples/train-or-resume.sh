# train_or_resume METHOD FOLDER [OPTIONS...]: sourced by the other scripts, so that they can be stopped and run again.
train_or_resume() {
  if [ -d "$2" ]; then
    hiertool train "$1" --resume "$2" "${@:3}"
  else
    hiertool train "$1" --out "$2" "${@:3}"
  fi >/dev/null
}
