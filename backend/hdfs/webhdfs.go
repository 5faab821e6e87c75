package hdfs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"syscall"

	"github.com/jcmturner/gokrb5/v8/spnego"

	"github.com/mountfs/mountfs/backend"
)

func newWebClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: dial, MaxIdleConnsPerHost: callsAtOnce, DisableCompression: true}}
}

// openStriped reads an erasure-coded file, which the library refuses, through WebHDFS.
func (s *Store) openStriped(ctx context.Context, c *client, path string, off, n int64) (io.ReadCloser, error) {
	const need = "the file is erasure-coded, and so is read through WebHDFS"
	web := s.pool.cluster.NameNodes[s.pool.nameNodeOf(c)].Web
	if web == "" {
		return nil, refuse(syscall.EOPNOTSUPP, "%s: turn dfs.webhdfs.enabled on, or use `hadoop fs -get`", need)
	}
	query := url.Values{"op": {"OPEN"}, "offset": {strconv.FormatInt(off, 10)}, "length": {strconv.FormatInt(n, 10)}}
	if c.ticket == nil {
		query.Set("user.name", s.User())
	}
	target := url.URL{Path: "/webhdfs/v1" + path, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, web+target.String(), nil)
	if err != nil {
		return nil, refusal{err}
	}
	if c.ticket != nil {
		if err := spnego.SetSPNEGOHeader(c.ticket.client, request, "HTTP/"+request.URL.Hostname()); err != nil {
			return nil, noTicket("%s, for which the KDC gave none (%v): run kinit", need, err)
		}
	}
	reply, err := s.web.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok { // the URL of a redirect holds a delegation token
		return nil, fmt.Errorf("%w: %s at %s: %s", backend.ErrUnavailable, need, web, failure.Err.Error())
	}
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK || reply.ContentLength >= 0 && reply.ContentLength != n {
		defer reply.Body.Close()
		return nil, refusal{fmt.Errorf("%s at %s: %w", need, web, webError(reply))}
	}
	return reply.Body, nil
}

func webError(reply *http.Response) error {
	var failure struct {
		RemoteException struct{ JavaClassName, Message string }
	}
	err := json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&failure)
	switch remote := failure.RemoteException; {
	case err == nil && remote.JavaClassName != "":
		return classifyRemote(remote.JavaClassName, remote.Message)
	case reply.StatusCode == http.StatusUnauthorized, reply.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%w: status %d", fs.ErrPermission, reply.StatusCode)
	case reply.StatusCode == http.StatusOK, reply.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("%w: status %d with %d bytes", backend.ErrUnavailable, reply.StatusCode, reply.ContentLength)
	}
	return fmt.Errorf("%w: status %d: check dfs.namenode.http-address, or use `hadoop fs -get`", syscall.EOPNOTSUPP, reply.StatusCode)
}
