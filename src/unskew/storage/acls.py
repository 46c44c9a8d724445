"""Reads and sets access control lists, as opaque bytes under their names."""

import errno
import os
import sys

Acls = dict[str, bytes]

# A folder's list for the files that are made in it, which then ignore the umask.
DEFAULT_ACL = "system.posix_acl_default"

if sys.platform == "darwin":
    import ctypes

    _EXTENDED = 0x100
    _library = ctypes.CDLL(None, use_errno=True)
    for _name in "acl_get_file", "acl_to_text", "acl_from_text", "acl_init":
        getattr(_library, _name).restype = ctypes.c_void_p

    def read_acls(path: str) -> Acls:
        if not (acl := _library.acl_get_file(os.fsencode(path), _EXTENDED)):
            return {}
        text = _library.acl_to_text(ctypes.c_void_p(acl), None)
        try:
            return {"extended": ctypes.string_at(text)} if text else {}
        finally:
            for pointer in filter(None, (text, acl)):
                _library.acl_free(ctypes.c_void_p(pointer))

    def set_acls(path: str, acls: Acls) -> None:
        if acls == read_acls(path):
            return
        acl = _library.acl_from_text(acls["extended"]) if acls else _library.acl_init(0)
        status = _library.acl_set_file(os.fsencode(path), _EXTENDED, ctypes.c_void_p(acl))
        number = ctypes.get_errno() or errno.EINVAL
        if acl:
            _library.acl_free(ctypes.c_void_p(acl))
        if status:
            raise OSError(number, os.strerror(number), path)

else:
    _POSIX = ("system.posix_acl_access", DEFAULT_ACL)

    def read_acls(path: str) -> Acls:
        acls = {}
        for name in *_POSIX, "system.nfs4_acl":
            try:
                acls[name] = os.getxattr(path, name)
            except OSError as error:
                if error.errno not in (errno.ENODATA, errno.ENOTSUP, errno.ENOSYS):
                    raise
        return acls

    def set_acls(path: str, acls: Acls) -> None:
        present = read_acls(path)
        for name in _POSIX:  # NFS 4 always has a list, which follows the mode
            if name in present and name not in acls:
                os.removexattr(path, name)
        for name, acl in acls.items():
            if present.get(name) != acl:
                os.setxattr(path, name, acl)
