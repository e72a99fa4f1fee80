# Shared by protocol-tests/run and .ci/run.

# step NAME COMMAND...: runs the command and prints how long it took.
step() {
  local name=$1 began=$SECONDS
  shift
  echo "==> $name"
  if ! "$@"; then
    echo "==> $name FAILED after $((SECONDS - began)) s" >&2
    exit 1
  fi
  echo "==> $name took $((SECONDS - began)) s"
}

# beside FUNCTION COMMAND...: runs both at once, prints the function's output last, and fails if either does.
# Tests spend much of their time waiting for brokers, and this puts that time to use.
beside() {
  local log=target/$1.log status=0 background
  mkdir -p target
  "$1" >"$log" 2>&1 &
  background=$!
  ("${@:2}") || status=$?
  wait "$background" || status=$?
  cat "$log"
  return "$status"
}

# Installs what the tests need, where that takes no password; otherwise says how.
install_tools() {
  if ! command -v cargo >/dev/null; then
    echo "Rust is missing. Install it with rustup (rustup.rs), then run this again." >&2
    return 1
  fi
  local missing=() sudo=() javac_version
  javac_version=$(javac --version 2>/dev/null | sed -n 's/^javac \([0-9]*\).*/\1/p') || true
  ((${javac_version:-0} >= 17)) || missing+=(default-jdk-headless)
  command -v mvn >/dev/null || missing+=(maven)
  command -v kcat >/dev/null || missing+=(kcat)
  command -v curl >/dev/null || missing+=(curl)
  command -v cc >/dev/null || missing+=(build-essential)
  command -v openssl >/dev/null || missing+=(openssl)
  command -v setpriv >/dev/null || missing+=(util-linux)
  PATH=$PATH:/usr/sbin command -v krb5kdc >/dev/null || missing+=(krb5-kdc)
  PATH=$PATH:/usr/sbin command -v kadmin.local >/dev/null || missing+=(krb5-admin-server)
  command -v kinit >/dev/null || missing+=(krb5-user)
  python3 -m pip --version &>/dev/null || missing+=(python3-pip)
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo -n)
  if [[ ${1:-} != again ]] && command -v apt-get >/dev/null && "${sudo[@]}" true 2>/dev/null; then
    "${sudo[@]}" apt-get update -qq &&
      "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}" &&
      install_tools again
    return
  fi
  echo "The tests need Linux with JDK 17 or later, Maven, kcat, curl, pip, OpenSSL, MIT Kerberos and a C compiler." >&2
  echo "On Debian 12, Ubuntu 24.04 or later: sudo apt-get install ${missing[*]}" >&2
  return 1
}
