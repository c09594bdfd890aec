# Read by the script "build" beside it, from the top of the tree.
name: saproxy
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: net
priority: optional
maintainer: ${MAINTAINER}
description: |-
  Caching proxy for InfiniBand Subnet Administration
  Answers a node's path queries locally, so that the subnet's one SA does
  not have to, and follows the fabric so that the answers stay the SA's.
umask: 0o022
contents:
  - src: dist/saproxy-linux-${ARCH}
    dst: /usr/bin/saproxy
    expand: true
    file_info: {mode: 0o755}
  - src: docs/deploy/saproxy.service
    dst: /usr/lib/systemd/system/saproxy.service
  - src: docs/deploy/saproxy-master.service
    dst: /usr/lib/systemd/system/saproxy-master.service
  - src: docs/deploy/saproxy-master@.service
    dst: /usr/lib/systemd/system/saproxy-master@.service
  - dst: /etc/saproxy
    type: dir
  - src: docs/deploy/saproxy.toml
    dst: /etc/saproxy/saproxy.toml
    type: config|noreplace
  - src: dist/stage/man/*.1.gz
    dst: /usr/share/man/man1/
  - src: dist/stage/bash
    dst: /usr/share/bash-completion/completions/saproxy
  - src: dist/stage/fish
    dst: /usr/share/fish/vendor_completions.d/saproxy.fish
  - src: dist/stage/zsh
    dst: /usr/share/zsh/vendor-completions/_saproxy
    packager: deb
  - src: dist/stage/zsh
    dst: /usr/share/zsh/site-functions/_saproxy
    packager: rpm
  - src: dist/stage/doc
    dst: /usr/share/doc/saproxy
    type: tree
scripts:
  postinstall: docs/deploy/package/postinstall
  preremove: docs/deploy/package/preremove
rpm:
  buildhost: localhost
