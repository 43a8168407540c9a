package console

import (
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// contentPolicy allows the page nothing but its own files, and no way to turn text into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

const maxBody = 16 << 10

// guard serves the page, which holds no data, to this machine's browsers, and the API only to
// those with the token. The token travels in a header and never in a cookie, so no other site
// can have a browser send it.
func guard(token string, page, api http.Handler) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		switch {
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()): // another site's name, rebound to this address
			refuse(w, http.StatusForbidden, "the console answers only as localhost or a loopback address")
		case !strings.HasPrefix(r.URL.Path, "/api/"):
			page.ServeHTTP(w, r)
		case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1:
			refuse(w, http.StatusUnauthorized, "The token is missing or out of date. Open the link that sickbay ui printed.")
		default:
			http.MaxBytesHandler(api, maxBody).ServeHTTP(w, r)
		}
	}))
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}
