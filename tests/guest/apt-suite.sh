# shellcheck shell=bash
# Lets apt read another suite of this machine's Debian archive, without changing apt's settings.
# Give "${apt[@]}" to apt-get and apt-cache. The caller supplies die().

apt=(-o "APT::Sandbox::User=$(id -un)")

# use_suite SUITE DIR: from now on apt sees only that suite, and no package as installed. Its lists go to DIR.
use_suite() {
  local archive lists=$2 keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  # shellcheck disable=SC2016 # apt expands it
  archive=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [[ -n $archive ]] || die "apt knows no Debian archive; run 'apt-get update' on Debian 12 or later"
  mkdir -p "$lists"/{lists/partial,cache/archives/partial,none}
  echo "deb [arch=amd64 signed-by=$keyring] $archive $1 main" >"$lists/sources.list"
  apt+=(-o "Dir::State::Lists=$lists/lists" -o "Dir::Cache=$lists/cache" -o Dir::State::Status=/dev/null
    -o "Dir::Etc::SourceList=$lists/sources.list" -o "Dir::Etc::SourceParts=$lists/none")
  apt-get "${apt[@]}" -qq --error-on=any update >&2 ||
    die "cannot read $1 from $archive; it needs a current debian-archive-keyring"
}
