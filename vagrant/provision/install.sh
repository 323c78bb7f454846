#!/bin/sh
# Install LagLab, from the source that Vagrant copied in, as `laglab` and `laglab-python`.
# A second run changes nothing, unless the source has changed.
set -eu
home=/opt/laglab

missing=
for package in gcc libc6-dev python3-venv nftables iproute2 iputils-ping; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' $package 2>/dev/null)" = installed ] || missing="$missing $package"
done
if [ -n "$missing" ]; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -o DPkg::Lock::Timeout=300 update -qq
    # shellcheck disable=SC2086
    apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends $missing
fi

digest=$(cd $home/source && find . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum)
if [ "$digest" != "$(cat $home/installed 2>/dev/null)" ]; then
    [ -x $home/venv/bin/pip ] || python3 -m venv $home/venv
    # A build writes beside its source, which would change the digest.
    copy=$(mktemp -d)
    trap 'rm -rf "$copy"' EXIT
    cp -R $home/source/. "$copy"
    touch "$copy/constraints.txt"  # the pinned versions, where the source has them
    $home/venv/bin/pip install --quiet --no-cache-dir --constraint "$copy/constraints.txt" "$copy"

    # A link to a virtual environment's Python would leave the environment, so this is a script.
    printf '#!/bin/sh\nexec %s "$@"\n' $home/venv/bin/python >/usr/local/bin/laglab-python
    chmod 755 /usr/local/bin/laglab-python
    ln -sf $home/venv/bin/laglab /usr/local/bin/laglab
    echo "$digest" >$home/installed
    echo "installed LagLab"
fi
