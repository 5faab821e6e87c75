# Read by scripts/package, from the top of the tree.
name: mountfs
arch: ${ARCH}
version: ${VERSION}
section: utils
maintainer: The mountfs project
description: |
  Mount S3 and HDFS as a file system
  Each file is one ordinary object or HDFS file. Reads are cached, and changes
  go through a journal on the local disk.
license: Apache-2.0
depends: [fuse3]
contents:
  - { src: dist/stage/mountfs, dst: /usr/bin/mountfs }
  - { src: scripts/packaging/umount.fuse.mountfs, dst: /usr/sbin/umount.fuse.mountfs }
  - { src: dist/stage/man/*, dst: /usr/share/man/man1/ }
  - { src: dist/stage/mountfs.bash, dst: /usr/share/bash-completion/completions/mountfs }
  - { src: dist/stage/mountfs.fish, dst: /usr/share/fish/vendor_completions.d/mountfs.fish }
  - { src: dist/stage/mountfs.zsh, dst: /usr/share/zsh/vendor-completions/_mountfs, packager: deb }
  - { src: dist/stage/mountfs.zsh, dst: /usr/share/zsh/site-functions/_mountfs, packager: rpm }
  - { src: scripts/packaging/*.service, dst: /usr/lib/systemd/system/ }
  - { src: README.md, dst: /usr/share/doc/mountfs/README.md }
  - { src: CHANGELOG.md, dst: /usr/share/doc/mountfs/CHANGELOG.md }
  - { src: docs/*, dst: /usr/share/doc/mountfs/docs/ }
  - { src: LICENSE, dst: /usr/share/doc/mountfs/copyright }
  - { dst: /etc/mountfs, type: dir }
scripts:
  postinstall: scripts/packaging/postinstall
  preremove: scripts/packaging/preremove
